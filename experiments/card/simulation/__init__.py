"""A CUDA card made of the CPU.

Its tensors are CUDA tensors to torch, so composite operations, autocast and the optimisers take their CUDA branches.
It refuses what a card refuses: mixed devices, a wait for the host while that is forbidden, and a graph whose memory
has gone. It knows nothing of speed, of the races between streams, or of the faults of real kernels.
"""

from experiments.card.simulation.card import Card
from experiments.card.simulation.runtime import simulated_card

__all__ = ["Card", "simulated_card"]
