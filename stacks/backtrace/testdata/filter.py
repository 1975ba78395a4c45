# A frame filter, such as GLib installs. With one, gdb prints frames in another way. This one
# shows the frames of libraries as gdb does when it has no symbols for them.
from typing import Iterator, Optional

import gdb
from gdb.FrameDecorator import FrameDecorator


class WithoutSymbols(FrameDecorator):
    def function(self) -> str:
        return "???"

    def filename(self) -> Optional[str]:
        return gdb.solib_name(self.address())

    def line(self) -> None:
        return None

    def frame_args(self) -> None:
        return None


class Filter:
    name = "without-symbols"
    priority = 1
    enabled = True

    def filter(self, frames: Iterator[FrameDecorator]) -> Iterator[FrameDecorator]:
        return (WithoutSymbols(f) if gdb.solib_name(f.address()) else f for f in frames)


gdb.frame_filters[Filter.name] = Filter()
