"""What any numerical program needs: checks, devices, compiling, jobs and progress."""
