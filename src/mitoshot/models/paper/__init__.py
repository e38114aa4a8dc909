"""Dietlmeier et al. 2019: VGG-16 hypercolumns, L1 selection and boosted trees."""
