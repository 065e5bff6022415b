"""What any program needs: errors, outputs that appear whole, checksums, caches, progress bars and formats."""
