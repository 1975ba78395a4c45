package symtab

import (
	"debug/elf"

	"pmprof/driver/internal/arch"
)

// PLTEntry returns a name such as malloc@plt for an address in the procedure linkage table, or "". No symbol covers
// those stubs. Each jumps through a slot, and the relocation of that slot names the function.
func (x *Index) PLTEntry(address uint64) string {
	plt := x.file.PLTAt(address)
	if plt == nil || !x.file.IsNative() {
		return ""
	}
	code, _ := plt.Data()
	if address-plt.Addr >= uint64(len(code)) {
		return ""
	}
	slot := arch.Host.PLTSlot(code, plt.Addr, address-plt.Addr, plt.Entsize)
	for relocation := range x.file.Relocations() {
		if relocation.Off != slot {
			continue
		}
		// A relocation without a symbol is for an indirect function of this very module.
		name, _ := x.Symbol(uint64(relocation.Addend))
		imports, _ := x.file.ELF().DynamicSymbols()
		if number := int(elf.R_SYM64(relocation.Info)); 0 < number && number <= len(imports) {
			name = imports[number-1].Name
		}
		if name != "" {
			return name + "@plt"
		}
	}
	return ""
}
