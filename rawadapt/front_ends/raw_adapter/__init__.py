"""RAW-Adapter's input level (Cui, Yang and Harada)."""

from rawadapt.front_ends.raw_adapter.front_end import RawAdapter

__all__ = ["RawAdapter"]
