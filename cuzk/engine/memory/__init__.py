"""Where keys and assignments lie: on a device, in host memory or in their files."""
