package cfi

import "pmprof/driver/internal/arch"

// Columns is the number of registers that a row tracks: the machine's own, by their DWARF numbers,
// and the return address.
const Columns = arch.Columns

// ReturnAddress is the column of the return address, on every architecture.
const ReturnAddress = arch.PC

// Kind says how a value is found.
type Kind uint8

// The kinds of rule. CFA is the stack pointer as it was in the caller.
const (
	// Same leaves the register as it is.
	Same Kind = iota
	// Undefined loses it. For the return address, that marks the root of a stack.
	Undefined
	// AtOffset reads it from CFA plus Offset, and IsOffset is that sum itself.
	AtOffset
	IsOffset
	// InRegister is Register plus Offset.
	InRegister
	// AtExpression reads it from the address that Expression gives, and IsExpression is that value.
	AtExpression
	IsExpression
)

// Rule says how to find one of the caller's registers, or the CFA.
type Rule struct {
	Kind Kind
	// Column is the register that the rule is for.
	Column, Register uint8
	Offset           int64
	Expression       []byte
}

// Row is the rules in force at one address.
type Row struct {
	// CFA is InRegister or IsExpression.
	CFA Rule
	// Rules leaves out those of kind Same.
	Rules []Rule
	// Signal says that the caller was interrupted by a signal, and made no call.
	Signal bool
}

// Root says whether the function has no caller.
func (r *Row) Root() bool {
	last := len(r.Rules) - 1
	return last >= 0 && r.Rules[last].Column == ReturnAddress && r.Rules[last].Kind == Undefined
}

// maxRemembered bounds DW_CFA_remember_state. Compilers nest it once.
const maxRemembered = 32

// state is the rules that the instructions have set so far.
type state struct {
	cfa Rule
	// rules has one more column, which takes the rules of registers that are not tracked.
	rules [Columns + 1]Rule
}

// machine runs call frame instructions until location passes target.
type machine struct {
	section          *Section
	cie              *cie
	location, target uint64
	state
	initial    state
	remembered []state
}

// row runs the CIE's instructions and then the function's own. It returns nil if either is corrupt.
func (m *machine) row(program reader) *Row {
	if !m.run(m.cie.program) {
		return nil
	}
	m.initial = m.state
	if !m.run(program) {
		return nil
	}
	row := &Row{CFA: m.cfa, Signal: m.cie.signal}
	for column, rule := range m.rules[:Columns] {
		if rule.Kind != Same {
			rule.Column = uint8(column)
			row.Rules = append(row.Rules, rule)
		}
	}
	return row
}

func (m *machine) run(r reader) bool {
	for r.more() && m.location <= m.target {
		switch op := r.byte(); op >> 6 {
		case 1: // advance_loc
			m.location += uint64(op&0x3f) * m.cie.codeAlign
		case 2: // offset
			m.set(uint64(op&0x3f), Rule{Kind: AtOffset, Offset: m.scaled(int64(r.uleb()))})
		case 3: // restore
			m.restore(uint64(op & 0x3f))
		default:
			known := m.runControl(op, &r) || m.runCFARule(op, &r) || m.runRegisterRule(op, &r)
			if !known {
				return false
			}
		}
	}
	return !r.bad
}

// runControl runs op if it advances the location, saves or restores the state, or has no effect on
// the rules. It reports whether it did.
func (m *machine) runControl(op byte, r *reader) bool {
	switch op {
	case 0x00, 0x2d: // nop, and arm64's negate_ra_state
	case 0x01: // set_loc
		m.location = r.pointer(m.cie.encoding, m.section.Address, m.section.PointerSize)
	case 0x02, 0x03, 0x04: // advance_loc1, 2, 4
		m.location += r.unsigned(1<<(op-2)) * m.cie.codeAlign
	case 0x0a: // remember_state
		m.remembered = append(m.remembered, m.state)
		return len(m.remembered) <= maxRemembered
	case 0x0b: // restore_state
		last := len(m.remembered) - 1
		if last < 0 {
			return false
		}
		m.state = m.remembered[last]
		m.remembered = m.remembered[:last]
	case 0x2e: // GNU_args_size
		r.uleb()
	default:
		return false
	}
	return true
}

// runCFARule runs op if it says how to find the CFA, and reports whether it did.
func (m *machine) runCFARule(op byte, r *reader) bool {
	switch op {
	case 0x0c: // def_cfa
		m.cfa = Rule{Kind: InRegister, Register: register(r.uleb()), Offset: int64(r.uleb())}
	case 0x12: // def_cfa_sf
		m.cfa = Rule{Kind: InRegister, Register: register(r.uleb()), Offset: m.scaled(r.sleb())}
	case 0x0d: // def_cfa_register
		m.cfa.Kind, m.cfa.Register = InRegister, register(r.uleb())
	case 0x0e: // def_cfa_offset
		m.cfa.Offset = int64(r.uleb())
	case 0x13: // def_cfa_offset_sf
		m.cfa.Offset = m.scaled(r.sleb())
	case 0x0f: // def_cfa_expression
		m.cfa.Kind, m.cfa.Expression = IsExpression, r.block()
	default:
		return false
	}
	return true
}

// runRegisterRule runs op if it says how to find a register, and reports whether it did. It reads an
// operand even for an op that it does not know, so it must be tried last.
func (m *machine) runRegisterRule(op byte, r *reader) bool {
	column := r.uleb()
	switch op {
	case 0x05: // offset_extended
		m.set(column, Rule{Kind: AtOffset, Offset: m.scaled(int64(r.uleb()))})
	case 0x11: // offset_extended_sf
		m.set(column, Rule{Kind: AtOffset, Offset: m.scaled(r.sleb())})
	case 0x2f: // GNU_negative_offset_extended
		m.set(column, Rule{Kind: AtOffset, Offset: -m.scaled(int64(r.uleb()))})
	case 0x14: // val_offset
		m.set(column, Rule{Kind: IsOffset, Offset: m.scaled(int64(r.uleb()))})
	case 0x15: // val_offset_sf
		m.set(column, Rule{Kind: IsOffset, Offset: m.scaled(r.sleb())})
	case 0x06: // restore_extended
		m.restore(column)
	case 0x07: // undefined
		m.set(column, Rule{Kind: Undefined})
	case 0x08: // same_value
		m.set(column, Rule{Kind: Same})
	case 0x09: // register
		m.set(column, Rule{Kind: InRegister, Register: register(r.uleb())})
	case 0x10: // expression
		m.set(column, Rule{Kind: AtExpression, Expression: r.block()})
	case 0x16: // val_expression
		m.set(column, Rule{Kind: IsExpression, Expression: r.block()})
	default:
		return false
	}
	return true
}

func (m *machine) scaled(n int64) int64 { return n * m.cie.dataAlign }

func (m *machine) set(number uint64, rule Rule) { m.rules[m.column(number)] = rule }

func (m *machine) restore(number uint64) { m.set(number, m.initial.rules[m.column(number)]) }

// column returns where the rule of the register with a DWARF number is kept.
func (m *machine) column(number uint64) uint64 {
	switch {
	case number == m.cie.returnColumn:
		return ReturnAddress
	case number >= ReturnAddress:
		return Columns
	}
	return number
}

// register turns the number of a register that is not tracked into one that is never known.
func register(number uint64) uint8 { return uint8(min(number, Columns)) }
