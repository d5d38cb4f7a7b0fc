"""Virtual patients, their sensors, and faults and attacks on them."""
