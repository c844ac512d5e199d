"""The engines that run attempts, one file each behind one protocol."""
