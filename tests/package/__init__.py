"""Ferry as it is delivered: installed, archived, and used from other CMake projects."""
