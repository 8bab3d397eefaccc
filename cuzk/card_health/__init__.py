"""The cards' health and energy, as NVIDIA's management library (NVML) reports them."""
