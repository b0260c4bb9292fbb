"""Where training and test sets come from, and the shifts that distort them."""

from gemtheory.data.arrays import Arrays
from gemtheory.data.cifar import CIFAR10, CIFAR100
from gemtheory.data.examples import Examples
from gemtheory.data.generated import Generator, Spirals, grid
from gemtheory.data.idx import MNIST, FashionMNIST
from gemtheory.data.image_files import ImageFiles, ImageNet
from gemtheory.data.pools import PoolSource
from gemtheory.data.sampling import Draw, Sample, Sampler, Source
from gemtheory.data.shifts import JPEG, Blur
from gemtheory.data.table import Table
from gemtheory.data.torch_datasets import Datasets

BY_NAME: dict[str, type[Source]] = {
    "spirals": Spirals,
    "generator": Generator,
    "table": Table,
    "mnist": MNIST,
    "fashion_mnist": FashionMNIST,
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
    "image_files": ImageFiles,
    "imagenet": ImageNet,
}

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "JPEG",
    "MNIST",
    "Arrays",
    "Blur",
    "Datasets",
    "Draw",
    "Examples",
    "FashionMNIST",
    "Generator",
    "ImageFiles",
    "ImageNet",
    "PoolSource",
    "Sample",
    "Sampler",
    "Source",
    "Spirals",
    "Table",
    "grid",
]
