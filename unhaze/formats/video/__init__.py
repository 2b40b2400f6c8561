"""Video files, which need PyAV."""
