"""FreqAdapt: an ISP on an image's amplitude and phase, reconstructed from its paper."""

from rawadapt.front_ends.freq_adapt.model import FreqAdapt

__all__ = ["FreqAdapt"]
