package code

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"pmprof/driver/internal/symtab"
)

// IFunc is a function such as strlen, which has several variants. Its symbol is that of a resolver, which
// runs once and picks one. So it is traced at its variants or, where they have no names, at the PLT entries
// that lead to them.
type IFunc struct {
	Resolver symtab.Symbol
	// Variants is empty if they have no symbols, and on machines other than x86-64.
	Variants []symtab.Symbol
}

// findVariants takes each function whose address a resolver loads for one of its variants.
func (f *File) findVariants() {
	if !f.IsAMD64() {
		return
	}
	for i := range f.IFuncs {
		ifunc := &f.IFuncs[i]
		for address, inst := range f.x86Instructions(ifunc.Resolver) {
			if variant := f.startingAt(loadedAddress(address, inst)); variant != nil && !slices.Contains(ifunc.Variants, *variant) {
				ifunc.Variants = append(ifunc.Variants, *variant)
			}
		}
	}
}

// loadedAddress returns the address in "lea 0x1234(%rip),%rax" or "mov $0x401234,%eax", or else 0.
func loadedAddress(address uint64, inst x86asm.Inst) uint64 {
	const lowestFixed = 1 << 22 // Anything below is a mere number, or the code can be loaded anywhere.
	if memory, ok := inst.Args[1].(x86asm.Mem); ok && inst.Op == x86asm.LEA && memory.Base == x86asm.RIP {
		return address + uint64(inst.Len) + uint64(int32(memory.Disp))
	}
	if number, ok := inst.Args[1].(x86asm.Imm); ok && inst.Op == x86asm.MOV && number >= lowestFixed {
		return uint64(number)
	}
	return 0
}

// IFuncsAt returns the ifuncs that have an address in their resolver or in a variant.
func (f *File) IFuncsAt(address uint64) []IFunc {
	found, known := f.ifuncsAt[address]
	if known {
		return found
	}
	for _, ifunc := range f.IFuncs {
		if ifunc.InResolver(address) || ifunc.VariantAt(address) >= 0 {
			found = append(found, ifunc)
		}
	}
	f.ifuncsAt[address] = found
	return found
}

// VariantAt returns the index of the variant that holds an address, or -1.
func (f IFunc) VariantAt(address uint64) int {
	return slices.IndexFunc(f.Variants, func(s symtab.Symbol) bool { return address-s.Start < s.Size })
}

// InResolver says whether an address lies in the resolver.
func (f IFunc) InResolver(address uint64) bool { return address-f.Resolver.Start < f.Resolver.Size }

// SharesCodeWith says whether another public ifunc has one of the same variants, as memmove has of memcpy.
func (f IFunc) SharesCodeWith(other IFunc) bool {
	shares := slices.ContainsFunc(other.Variants, func(s symtab.Symbol) bool { return slices.Contains(f.Variants, s) })
	return shares && other.Resolver.Start != f.Resolver.Start && !strings.HasPrefix(other.Resolver.Name, "_")
}
