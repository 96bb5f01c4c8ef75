"""Motion estimated from frames: optical flow."""
