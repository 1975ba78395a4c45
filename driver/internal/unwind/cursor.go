package unwind

import (
	"pmprof/driver/internal/arch"
	"pmprof/driver/internal/cfi"
)

// Cursor takes the steps of a Walk one at a time, for those who need a frame's registers.
type Cursor struct {
	// PC is where the current frame is.
	PC PC

	walk  Walk
	place *Place
}

// Start moves to the leaf, and says whether that is in code.
func (c *Cursor) Start(registers arch.Registers, memory Memory, code Code) bool {
	c.walk = Walk{registers: registers, memory: memory, code: code}
	return c.enter(PC{Address: registers.PC()})
}

// Step moves to the caller, and says whether it could.
func (c *Cursor) Step() bool {
	if c.place.Root {
		return false
	}
	caller, found := c.walk.caller(c.PC, c.place)
	if !found {
		return false
	}
	if c.place.Row == nil { // Only CFI tells where a function has saved its caller's registers.
		for number := range uint8(arch.PC) {
			if number != arch.Host.SP && number != arch.Host.FP {
				c.walk.registers.Forget(number)
			}
		}
	}
	return c.enter(caller.PC)
}

// Registers returns those of the current frame. A register that a callee need not save holds what the
// callee left there.
func (c *Cursor) Registers() *arch.Registers { return &c.walk.registers }

func (c *Cursor) enter(pc PC) bool {
	c.PC = pc
	c.place = c.walk.code.Place(pc)
	if c.place == nil {
		return false
	}
	row := c.place.Row
	if _, known := c.walk.registers.Get(arch.Host.FP); !known && row != nil && row.CFA.Kind == cfi.InRegister && row.CFA.Register == arch.Host.FP {
		c.deriveFramePointer()
	}
	return true
}

// deriveFramePointer serves a sleeping thread, whose frame pointer /proc does not show.
func (c *Cursor) deriveFramePointer() {
	size, fixed := c.walk.code.FrameSize(c.PC)
	if !fixed {
		return
	}
	record := c.walk.registers.SP() + size
	if _, called := c.walk.recordAt(record); called {
		c.walk.registers.Set(arch.Host.FP, record)
	}
}
