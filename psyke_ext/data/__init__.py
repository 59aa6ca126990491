"""Input data for the extractors: validation, labeling, binning, weighting and splitting."""
