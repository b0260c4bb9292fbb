"""The numbers that the paper prints, and what it costs to run its experiments."""

from typing import NamedTuple

CIFAR_NETWORKS = ("MobileNetV2", "ShuffleNetV2", "WRN-40-2", "resnet32", "resnet20", "vgg8")
IMAGENET_NETWORKS = ("ShuffleNetV2", "SqueezeNetV1.1", "ResNet18", "ResNet34")
TRANSFORMERS = ("ViT-T", "MobileViTv2-0.5", "DeiT-Ti", "EfficientFormer-L1")
FRACTIONS = ("data.fraction=0.1", "data.fraction=0.25", "data.fraction=0.5")
CIFAR = {"erm": (64.60, 71.82, 75.61, 71.14, 69.06, 70.36), "gem": (65.99, 73.17, 76.93, 71.95, 69.84, 71.04)}


def _by_column(columns: tuple[str, ...], **rows: tuple[float, ...]) -> dict[str, dict[str, float]]:
    return {column: {name: row[index] for name, row in rows.items()} for index, column in enumerate(columns)}


# Top-1 accuracy in %, by table, column and objective.
ACCURACIES = {
    "table1": _by_column(CIFAR_NETWORKS, **CIFAR, dom=(65.07, 72.62, 76.19, 71.25, 69.16, 70.43)),
    "table2": _by_column(
        IMAGENET_NETWORKS,
        erm=(59.17, 57.95, 69.76, 73.31),
        gem=(59.99, 58.33, 70.09, 73.51),
        dom=(58.67, 56.78, 68.99, 72.73),
    ),
    "table4": _by_column(CIFAR_NETWORKS, **CIFAR, confidence_penalty=(65.14, 73.46, 76.35, 71.21, 69.07, 70.97)),
    "table5": _by_column(
        ("WRN-40-2", "WRN-40-1", "WRN-16-2"),
        erm=(75.61, 71.98, 73.26),
        gem=(76.93, 72.09, 73.61),
        dropout=(76.68, 71.71, 73.33),
    ),
    "table6": _by_column(TRANSFORMERS, erm=(71.84, 79.32, 71.79, 80.26), gem=(72.13, 79.79, 72.29, 80.59)),
    "table7": _by_column(FRACTIONS, erm=(47.36, 51.97, 55.27), gem=(47.80, 52.11, 55.29)),
}
TABLE_3 = {"MobileNetV2": (1.33, 5.07e-4), "ShuffleNetV2": (1.21, 6.86e-8), "WRN-40-2": (1.03, 1.90e-7)}  # Γ, variance
SHIFT_GAINS = {"figure1a": ("q=10", 13.19), "figure1b": ("σ=3", 6.56)}  # trained and tested under that shift
SPIRAL_GAIN = 2.0


class Experiment(NamedTuple):
    claim: str
    number: str
    flops: float  # from `gemtheory plan`


IN_A_FIGURE = "in a figure only"
EXPERIMENTS = {
    "table1": Experiment("GEM raises CIFAR-100 accuracy, and by more than DOM", "+0.68 to +1.39", 3.8e17),
    "table2": Experiment("GEM raises ImageNet accuracy", "+0.20 to +0.82", 1.3e19),
    "table3": Experiment("Γ is far above Var(Ω(D,θ̂)) on CIFAR-100", "4 to 8 orders", 1.6e17),
    "table4": Experiment("GEM beats the confidence penalty", "-0.29 to +0.85", 3.8e17),
    "table5": Experiment("GEM beats dropout", "+0.25 to +0.38", 3.3e17),
    "table6": Experiment("GEM helps transformers", "+0.29 to +0.51", 2.2e18),
    "table7": Experiment("GEM helps a head on a frozen backbone", "+0.02 to +0.45", 6.0e12),
    "figure1a": Experiment("Case 2 helps under JPEG on ImageNet", "+13.19", 1.1e19),
    "figure1b": Experiment("Case 2 helps under blur on ImageNet", "+6.56", 1.1e19),
    "figure2": Experiment("GEM helps more with less of CIFAR-100", IN_A_FIGURE, 4.5e15),
    "figure3": Experiment("GEM helps on imbalanced CIFAR-100", IN_A_FIGURE, 9.2e15),
    "figure4": Experiment("GEM lowers the generalization curves on CIFAR-100", IN_A_FIGURE, 1.8e17),
    "figure5": Experiment("Case 2 beats stability training on ImageNet", IN_A_FIGURE, 1.1e19),
    "figure6": Experiment("GEM raises accuracy on spirals", "+2.00", 1.3e14),
    "figure7": Experiment("The gains of Figures 2 and 3 exceed the spread between runs", IN_A_FIGURE, 1.4e16),
}
