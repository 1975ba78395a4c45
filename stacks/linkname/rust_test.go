package linkname

import "testing"

func TestDecodeRust(t *testing.T) {
	for name, want := range map[string]string{
		"_$LT$alloc..vec..Vec$LT$T$C$A$GT$$u20$as$u20$core..ops..Drop$GT$::drop::h5f0e3c9a1b2d4e68": "<alloc::vec::Vec<T,A> as core::ops::Drop>::drop",
		"app::main::_$u7b$$u7b$closure$u7d$$u7d$":                                                   "app::main::{{closure}}",
		"core::ptr::drop_in_place$LT$$RF$str$GT$::h5f0e3c9a1b2d4e68.llvm.12":                        "core::ptr::drop_in_place<&str>",
		"Outer$C$Inner::run": "Outer$C$Inner::run",
	} {
		if got := DecodeRust(name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
