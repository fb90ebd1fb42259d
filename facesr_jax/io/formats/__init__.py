"""Image formats. Each decoder returns `Samples`, which one function makes into a `Picture`."""
