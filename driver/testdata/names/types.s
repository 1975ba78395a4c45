/* Debug info with eight million types, for which gdb takes some 500 MB. */
	.section .debug_abbrev
abbreviations:
	.byte 1, 0x11, 1, 0, 0 /* 1: a compilation unit, with children */
	.byte 2, 0x24, 0, 0x03, 0x08, 0, 0 /* 2: a base type, with a name */
	.byte 0

	.section .debug_info
	.long 2f - 1f
1:	.short 4
	.long abbreviations
	.byte 8
	.byte 1
	.fill 8000000, 4, 0x00787802 /* a base type called xx */
	.byte 0
2:
	.section .note.GNU-stack, "", %progbits
