"""Which card is simulated: SIMULATED_CARD names one of MODELS, and SIMULATED_CARD_GB sets its memory."""

import os
from types import SimpleNamespace

NAME = "Simulated card (not a GPU)"
# Compute capability, multiprocessors and GiB.
MODELS = {"h100": (9, 0, 132, 80), "a100": (8, 0, 108, 40), "t4": (7, 5, 40, 15), "p100": (6, 0, 56, 16)}

# Inductor consults these as it generates code. Those that `choose` leaves alone are an H100's.
PROPERTIES = SimpleNamespace(
    name=NAME,
    gcnArchName=NAME,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    L2_cache_size=50 << 20,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
)


def choose(model=None, gigabytes=None):
    """What is not given comes from the environment."""
    model = model or os.environ.get("SIMULATED_CARD", "h100")
    PROPERTIES.major, PROPERTIES.minor, PROPERTIES.multi_processor_count, usual = MODELS[model.lower()]
    PROPERTIES.total_memory = int(float(gigabytes or os.environ.get("SIMULATED_CARD_GB", usual)) * 2**30)


choose()
