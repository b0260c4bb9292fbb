"""Sphinx's settings, for `make docs`."""

project = "gemtheory"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "gemtheory"
# The pages link to drawn tables, so the sources lie under the repository's root.
root_doc = "docs/index"
include_patterns = ["docs/**", "paper_figures/drawn/*.md"]
suppress_warnings = ["toc.not_included", "ref.python"]
default_role = "code"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
