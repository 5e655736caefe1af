"""LROC analysis, intervals and fits."""
