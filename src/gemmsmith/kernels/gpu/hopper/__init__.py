"""The kernel for Hopper: persistent and warp-specialised, on the copy engine (TMA) and `wgmma`."""
