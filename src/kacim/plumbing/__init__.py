"""What any program needs: errors, files that appear whole, checksums, caches, progress bars and formats."""
