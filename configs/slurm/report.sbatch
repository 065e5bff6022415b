#!/bin/bash
# The report of the results folder that the argument names.
#SBATCH --ntasks=1
exec kacim report "$1"
