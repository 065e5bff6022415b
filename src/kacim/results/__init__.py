"""What kacim stores: the results folder, who owns an output, and the migrations. Nothing here loads torch."""
