"""Filters and convolutions of signals, under SciPy's names."""

from autotape.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve
from autotape.signal.recursive import lfilter, lfilter_zi, sosfilt, sosfilt_zi
from autotape.signal.zero_phase import filtfilt, sosfiltfilt

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "filtfilt",
    "lfilter",
    "lfilter_zi",
    "oaconvolve",
    "sosfilt",
    "sosfilt_zi",
    "sosfiltfilt",
]
