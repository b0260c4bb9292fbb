"""From `Runs` to estimates with intervals. Nothing here imports torch."""

from gemtheory.analysis.audit import ProxyAudit, audit_frame, audit_proxy
from gemtheory.analysis.bias_and_variance import BiasVariance, bias_variance
from gemtheory.analysis.class_gaps import ClassGaps, gap_by_class
from gemtheory.analysis.comparison import Comparison, Contrast, compare
from gemtheory.analysis.components import VarianceSplit, split_variance
from gemtheory.analysis.decomposition import Decomposition, decompose
from gemtheory.analysis.estimates import Bracket, Estimate
from gemtheory.analysis.example_gaps import ExampleGaps, gap_by_example
from gemtheory.analysis.planning import Plan, plan
from gemtheory.analysis.proposition import PropositionCheck, check_proposition
from gemtheory.analysis.summary import difference, estimate, estimate_frame, terms_frame
from gemtheory.analysis.theorem import TheoremCheck, check_conditional, check_theorem

__all__ = [
    "BiasVariance",
    "Bracket",
    "ClassGaps",
    "Comparison",
    "Contrast",
    "Decomposition",
    "Estimate",
    "ExampleGaps",
    "Plan",
    "PropositionCheck",
    "ProxyAudit",
    "TheoremCheck",
    "VarianceSplit",
    "audit_frame",
    "audit_proxy",
    "bias_variance",
    "check_conditional",
    "check_proposition",
    "check_theorem",
    "compare",
    "decompose",
    "difference",
    "estimate",
    "estimate_frame",
    "gap_by_class",
    "gap_by_example",
    "plan",
    "split_variance",
    "terms_frame",
]
