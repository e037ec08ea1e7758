"""With this folder on PYTHONPATH, every process that imports torch and finds no GPU gets a simulated one."""

import sys
from importlib.machinery import PathFinder


class AfterTorch:
    """Waits for the import, so that the stages without torch stay without it."""

    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_simulate(torch):
                load(torch)
                if sys.platform == "linux" and torch.version.cuda and not torch.cuda.is_available():
                    from simulated_card.install import install

                    install()

            spec.loader.exec_module = load_and_simulate
        return spec


sys.meta_path.insert(0, AfterTorch())
