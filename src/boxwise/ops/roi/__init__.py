"""RoI sampling."""
