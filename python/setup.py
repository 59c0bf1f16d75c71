"""pyproject.toml has no way to put a file beside the package, where Python reads fleetprof.pth at its start."""

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithPathFile(build_py):
    def run(self) -> None:
        super().run()
        self.copy_file("wheel/purelib/fleetprof.pth", self.build_lib)


setup(cmdclass={"build_py": BuildWithPathFile})
