"""What any program needs: errors, files that appear whole, checksums, progress bars, cores and memory."""
