package lua51

import lua "github.com/yuin/gopher-lua"

// pcall runs its function on another thread. An error in gopher-lua cuts every closure of the
// failing thread off from its variables, which is right only for the calls that it ends.
func (vm *VM) pcall(ls *lua.LState) int {
	ls.CheckAny(1)
	defer vm.nest(ls)()
	for len(vm.threads) < vm.nesting {
		thread, _ := vm.State.NewThread()
		thread.SetContext(vm.watch)
		vm.threads = append(vm.threads, thread)
	}
	thread, count := vm.threads[vm.nesting-1], ls.GetTop()
	thread.SetTop(0)
	thread.Push(vm.guard)
	ls.XMoveTo(thread, count)
	if err := thread.PCall(count, lua.MultRet, nil); err != nil {
		if vm.watch.Err() != nil {
			panic(err) // a stop cannot be caught
		}
		return give(ls, lua.LFalse, thrown(err))
	}
	ls.Push(lua.LTrue)
	thread.XMoveTo(ls, thread.GetTop())
	return ls.GetTop()
}

func (vm *VM) xpcall(ls *lua.LState) int {
	handler := ls.CheckAny(2)
	ls.SetTop(1)
	count := vm.pcall(ls)
	if ls.Get(1) == lua.LTrue {
		return count
	}
	ls.Replace(1, handler)
	vm.pcall(ls)
	return give(ls, lua.LFalse, ls.Get(2))
}

// nest counts one more pcall or coroutine within the others, until its result is called.
func (vm *VM) nest(ls *lua.LState) (leave func()) {
	if vm.nesting >= maxNesting {
		ls.RaiseError("stack overflow")
	}
	vm.nesting++
	return func() { vm.nesting-- }
}

func (vm *VM) openCoroutines() {
	lua.OpenCoroutine(vm.State)
	library := vm.State.GetGlobal("coroutine").(*lua.LTable)
	plainCreate := library.RawGetString("create").(*lua.LFunction).GFunction
	plainResume := library.RawGetString("resume").(*lua.LFunction).GFunction
	create := func(ls *lua.LState) int {
		plainCreate(ls)
		ls.ToThread(-1).SetContext(vm.watch)
		return 1
	}
	resume := func(ls *lua.LState) int {
		if ls.CheckThread(1).Parent != nil {
			return give(ls, lua.LFalse, lua.LString("cannot resume a running coroutine"))
		}
		defer vm.nest(ls)()
		current := ls.G.CurrentThread
		count := plainResume(ls)
		ls.G.CurrentThread = current
		vm.checkStop(ls)
		return count
	}
	wrap := func(ls *lua.LState) int {
		create(ls)
		thread := ls.Get(-1)
		return give(ls, ls.NewFunction(func(ls *lua.LState) int {
			ls.Insert(thread, 1)
			count := resume(ls)
			if ls.Get(-count) == lua.LFalse {
				ls.Error(ls.Get(-1), 0)
			}
			return count - 1
		}))
	}
	vm.State.SetFuncs(library, map[string]lua.LGFunction{"create": create, "resume": resume, "wrap": wrap})

	// gopher-lua does not pad or cut what yield returns, so it must always be asked for all of it.
	adapt, _ := vm.Compile("yield", "local yield, all = ..., function(...) return ... end; return function(...) return all(yield(...)) end")
	library.RawSetString("yield", callOne(vm.State, adapt, library.RawGetString("yield")))
}
