"""Judges a series of points, one at a time: spikes, level shifts and slow drift."""

from tailwatch_analyzer.detection.series.alert import Alert, Kind
from tailwatch_analyzer.detection.series.watch import SeriesWatch

__all__ = ["Alert", "Kind", "SeriesWatch"]
