// This file runs the bytecode of a condition in the thread that has hit a probe. It is the twin of
// driver/internal/capture/bytecode's Code.Run, whose numbers for operations and operators it shares.
#pragma once

#include "../../../../internal/bpf/c/copy.h"

enum { false, true };

// A struct code must stay under 4 KiB, or a map could not allocate it.
#define MAX_INSTRUCTIONS 400
#define MAX_STEPS 1024
#define MAX_DEPTH 16

enum operation {
	OP_END, OP_CONSTANT, OP_REGISTER, OP_THREAD_POINTER, OP_LOAD, OP_EXTEND_SIGN, OP_EXTEND_ZERO, OP_LOGICAL_NOT,
	OP_BIT_NOT, OP_BINARY, OP_PICK, OP_POP, OP_SWAP, OP_ROTATE, OP_JUMP, OP_JUMP_IF,
};

enum operator {
	ADD, SUBTRACT, MULTIPLY, DIVIDE_SIGNED, DIVIDE_UNSIGNED, REMAINDER_SIGNED, REMAINDER_UNSIGNED, SHIFT_LEFT,
	SHIFT_RIGHT_SIGNED, SHIFT_RIGHT_UNSIGNED, AND, OR, XOR, EQUAL, LESS_SIGNED, LESS_UNSIGNED,
};

// The operations after the last are OP_END. The operand of OP_REGISTER is the register's word in pt_regs.
struct code {
	u64 operands[MAX_INSTRUCTIONS];
	u8 operations[MAX_INSTRUCTIONS];
};

// A machine lives in a map, since the verifier would follow every value of one on the program's stack.
struct machine_state {
	u64 stack[MAX_DEPTH];
	u64 depth, next, result;
	bool failed, ended;
};

struct evaluation {
	struct machine_state *machine;
	const struct code *code;
	const struct copy *copy;
};

static __always_inline void push(struct machine_state *m, u64 word)
{
	m->failed |= m->depth >= MAX_DEPTH;
	m->stack[m->depth++ % MAX_DEPTH] = word;
}

static __always_inline u64 pop(struct machine_state *m)
{
	m->failed |= m->depth == 0;
	return m->stack[--m->depth % MAX_DEPTH];
}

static __always_inline u64 magnitude(s64 number) { return number < 0 ? -number : number; }

// BPF has no signed division before Linux 6.6.
static __always_inline u64 apply(struct machine_state *m, u64 operator, u64 a, u64 b)
{
	m->failed |= operator >= DIVIDE_SIGNED && operator <= REMAINDER_UNSIGNED && b == 0;
	switch (operator) {
	case ADD: return a + b;
	case SUBTRACT: return a - b;
	case MULTIPLY: return a * b;
	case DIVIDE_SIGNED: return (s64)(a ^ b) < 0 ? -(magnitude(a) / magnitude(b)) : magnitude(a) / magnitude(b);
	case DIVIDE_UNSIGNED: return a / b;
	case REMAINDER_SIGNED: return (s64)a < 0 ? -(magnitude(a) % magnitude(b)) : magnitude(a) % magnitude(b);
	case REMAINDER_UNSIGNED: return a % b;
	case SHIFT_LEFT: return b < 64 ? a << b : 0;
	case SHIFT_RIGHT_SIGNED: return (s64)a >> (b < 64 ? b : 63);
	case SHIFT_RIGHT_UNSIGNED: return b < 64 ? a >> b : 0;
	case AND: return a & b;
	case OR: return a | b;
	case XOR: return a ^ b;
	case EQUAL: return a == b;
	case LESS_SIGNED: return (s64)a < (s64)b;
	case LESS_UNSIGNED: return a < b;
	}
	m->failed = true;
	return 0;
}

// step runs one instruction, and returns 1 after the last.
static long step(u32 count, struct evaluation *e)
{
	struct machine_state *m = e->machine;
	u64 at = m->next++;
	if (at >= MAX_INSTRUCTIONS)
		return 1;
	u64 operand = e->code->operands[at];
	u64 spare_bits = operand < 64 ? 64 - operand : 0;
	u64 a = 0, b, c;
	switch (e->code->operations[at]) {
	case OP_END:
		m->result = pop(m);
		m->ended = true;
		break;
	case OP_CONSTANT:
		push(m, operand);
		break;
	case OP_REGISTER:
		push(m, word_of(e->copy->registers, operand));
		break;
	case OP_THREAD_POINTER:
		push(m, e->copy->thread_pointer + operand);
		break;
	case OP_LOAD:
		b = pop(m);
		m->failed |= operand > sizeof a || bpf_copy_from_user(&a, operand, (void *)b) != 0;
		push(m, a);
		break;
	case OP_EXTEND_SIGN:
		push(m, (s64)(pop(m) << spare_bits) >> spare_bits);
		break;
	case OP_EXTEND_ZERO:
		push(m, pop(m) << spare_bits >> spare_bits);
		break;
	case OP_LOGICAL_NOT:
		push(m, !pop(m));
		break;
	case OP_BIT_NOT:
		push(m, ~pop(m));
		break;
	case OP_BINARY:
		b = pop(m);
		a = pop(m);
		push(m, apply(m, operand, a, b));
		break;
	case OP_PICK:
		m->failed |= operand >= m->depth;
		push(m, m->stack[(m->depth - 1 - operand) % MAX_DEPTH]);
		break;
	case OP_POP:
		pop(m);
		break;
	case OP_SWAP:
		b = pop(m);
		a = pop(m);
		push(m, b);
		push(m, a);
		break;
	case OP_ROTATE:
		c = pop(m);
		b = pop(m);
		a = pop(m);
		push(m, c);
		push(m, a);
		push(m, b);
		break;
	case OP_JUMP:
		m->next += operand;
		break;
	case OP_JUMP_IF:
		if (pop(m))
			m->next += operand;
		break;
	}
	u64 last = m->failed || m->ended;
	barrier_var(last); // The verifier does not know that a bool is 0 or 1.
	return last & 1;
}

// evaluate runs code, and says whether it could. The value is then in m->result.
static __always_inline bool evaluate(struct machine_state *m, const struct code *code, const struct copy *copy)
{
	struct evaluation e = {m, code, copy};
	m->depth = 0;
	m->next = 0;
	m->failed = false;
	m->ended = false;
	bpf_loop(MAX_STEPS, step, &e, 0);
	return m->ended && !m->failed;
}
