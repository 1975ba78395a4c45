// A library whose function NAME spins until told to stop, or for a number of turns.
static volatile long sink;

__attribute__((noipa)) void NAME(volatile long *turns) {
	while (*turns < 0 || (*turns)-- > 0) sink++;
}

void enter(volatile long *turns) {
	NAME(turns);
	sink++;
}
