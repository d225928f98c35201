"""The output stages, each written once over `values.Value`."""
