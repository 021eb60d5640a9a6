"""A cache in front of a feature store. `cache.FeatureCache` is the way in."""
