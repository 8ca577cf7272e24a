"""The model of pods, a broker and the HPA in which `headroom simulate` and the advice replay tasks."""
