package lua51

import lua "github.com/yuin/gopher-lua"

// pcall runs its function on another thread. An error in gopher-lua cuts every closure of the
// failing thread off from its variables, which is right only for the calls that it ends.
func (vm *VM) pcall(L *lua.LState) int {
	L.CheckAny(1)
	defer vm.nest(L)()
	for len(vm.threads) < vm.nesting {
		thread, _ := vm.L.NewThread()
		thread.SetContext(vm.watch)
		vm.threads = append(vm.threads, thread)
	}
	thread, count := vm.threads[vm.nesting-1], L.GetTop()
	thread.SetTop(0)
	thread.Push(vm.guard)
	L.XMoveTo(thread, count)
	if err := thread.PCall(count, lua.MultRet, nil); err != nil {
		if vm.watch.Err() != nil {
			panic(err) // a stop cannot be caught
		}
		return give(L, lua.LFalse, thrown(err))
	}
	L.Push(lua.LTrue)
	thread.XMoveTo(L, thread.GetTop())
	return L.GetTop()
}

func (vm *VM) xpcall(L *lua.LState) int {
	handler := L.CheckAny(2)
	L.SetTop(1)
	if count := vm.pcall(L); L.Get(1) == lua.LTrue {
		return count
	}
	L.Replace(1, handler)
	vm.pcall(L)
	return give(L, lua.LFalse, L.Get(2))
}

// nest counts one more pcall or coroutine within the others, until its result is called.
func (vm *VM) nest(L *lua.LState) (leave func()) {
	if vm.nesting >= maxNesting {
		L.RaiseError("stack overflow")
	}
	vm.nesting++
	return func() { vm.nesting-- }
}

func (vm *VM) openCoroutines() {
	lua.OpenCoroutine(vm.L)
	library := vm.L.GetGlobal("coroutine").(*lua.LTable)
	plainCreate := library.RawGetString("create").(*lua.LFunction).GFunction
	plainResume := library.RawGetString("resume").(*lua.LFunction).GFunction
	create := func(L *lua.LState) int {
		plainCreate(L)
		L.ToThread(-1).SetContext(vm.watch)
		return 1
	}
	resume := func(L *lua.LState) int {
		if L.CheckThread(1).Parent != nil {
			return give(L, lua.LFalse, lua.LString("cannot resume a running coroutine"))
		}
		defer vm.nest(L)()
		current := L.G.CurrentThread
		count := plainResume(L)
		L.G.CurrentThread = current
		vm.checkStop(L)
		return count
	}
	wrap := func(L *lua.LState) int {
		create(L)
		thread := L.Get(-1)
		return give(L, L.NewFunction(func(L *lua.LState) int {
			L.Insert(thread, 1)
			count := resume(L)
			if L.Get(-count) == lua.LFalse {
				L.Error(L.Get(-1), 0)
			}
			return count - 1
		}))
	}
	vm.L.SetFuncs(library, map[string]lua.LGFunction{"create": create, "resume": resume, "wrap": wrap})
}
