package lua51

import lua "github.com/yuin/gopher-lua"

// At returns t[i], without metamethods.
func At(t *lua.LTable, i int) lua.LValue {
	if 0 < i && i < lua.MaxArrayIndex {
		return t.RawGetInt(i)
	}
	return t.RawGetH(lua.LNumber(i))
}

// Len returns #t.
func Len(t *lua.LTable) int {
	present := t.Len()
	// gopher-lua takes the last key of the array, even of a table keyed by small tids. Lua 5.1 does
	// that only for a constructor, where few values in a row are nil.
	if present > 4 && At(t, 1) == lua.LNil && At(t, 2) == lua.LNil && At(t, 3) == lua.LNil {
		return 0
	}
	if present < lua.MaxArrayIndex-1 {
		return present
	}
	absent := present + 1
	for absent < 1<<53 && At(t, absent) != lua.LNil {
		present, absent = absent, absent*2
	}
	for absent-present > 1 {
		if middle := (present + absent) / 2; At(t, middle) == lua.LNil {
			absent = middle
		} else {
			present = middle
		}
	}
	return present
}

func (vm *VM) openTables() {
	vm.State.SetGlobal("table", vm.State.SetFuncs(vm.State.NewTable(), map[string]lua.LGFunction{
		"concat": tableConcat,
		"getn":   func(ls *lua.LState) int { return give(ls, lua.LNumber(Len(ls.CheckTable(1)))) },
		"insert": vm.tableInsert,
		"maxn":   tableMaxN,
		"remove": vm.tableRemove,
		"sort":   vm.tableSort,
	}))
}

func tableConcat(ls *lua.LState) int {
	t, separator := ls.CheckTable(1), optString(ls, 2, "")
	out := buffer{ls: ls}
	for i, last := optInt(ls, 3, 1), optInt(ls, 4, Len(t)); i <= last; i++ {
		item, ok := toString(At(t, i))
		if !ok {
			ls.RaiseError("invalid value (%s) at index %d in table for 'concat'", At(t, i).Type(), i)
		}
		out.add(item)
		if i < last {
			out.add(separator)
		}
	}
	return give(ls, out.value())
}

func (vm *VM) tableInsert(ls *lua.LState) int {
	t := ls.CheckTable(1)
	end := Len(t) + 1
	place := end
	if ls.GetTop() == 3 {
		place = checkInt(ls, 2)
	} else if ls.GetTop() != 2 {
		ls.RaiseError("wrong number of arguments to 'insert'")
	}
	for i := end; i > place; i-- {
		vm.checkStop(ls)
		t.RawSetInt(i, At(t, i-1))
	}
	t.RawSetInt(place, ls.Get(-1))
	return 0
}

func (vm *VM) tableRemove(ls *lua.LState) int {
	t := ls.CheckTable(1)
	last := Len(t)
	place := optInt(ls, 2, last)
	if place < 1 || place > last {
		return 0
	}
	removed := At(t, place)
	for i := place; i < last; i++ {
		vm.checkStop(ls)
		t.RawSetInt(i, At(t, i+1))
	}
	t.RawSetInt(last, lua.LNil)
	return give(ls, removed)
}

func tableMaxN(ls *lua.LState) int {
	var largest lua.LNumber
	ls.CheckTable(1).ForEach(func(key, _ lua.LValue) {
		if n, ok := key.(lua.LNumber); ok {
			largest = max(largest, n)
		}
	})
	return give(ls, largest)
}

func (vm *VM) tableSort(ls *lua.LState) int {
	t := ls.CheckTable(1)
	order := ls.OptFunction(2, nil)
	s := sorter{ls: ls, less: func(a, b lua.LValue) bool {
		vm.checkStop(ls)
		if order == nil {
			return ls.LessThan(a, b)
		}
		return lua.LVAsBool(callOne(ls, order, a, b))
	}}
	for i, count := 1, Len(t); i <= count; i++ {
		item := At(t, i)
		if item == lua.LNil {
			ls.RaiseError("attempt to sort a list with nil at index %d", i)
		}
		s.items = append(s.items, item)
	}
	s.sort(0, len(s.items)-1)
	for i, item := range s.items {
		t.RawSetInt(i+1, item)
	}
	return 0
}

// sorter is a median-of-three quicksort that leaves equal items in the order that Lua 5.1 does.
type sorter struct {
	ls    *lua.LState
	items []lua.LValue
	less  func(a, b lua.LValue) bool
}

func (s *sorter) sort(low, high int) {
	for low < high {
		s.order(low, high)
		if high-low == 1 {
			return
		}
		middle := (low + high) / 2
		if !s.order(low, middle) {
			s.order(middle, high)
		}
		if high-low == 2 {
			return
		}
		if pivot := s.partition(low, middle, high); pivot-low < high-pivot {
			s.sort(low, pivot-1)
			low = pivot + 1
		} else {
			s.sort(pivot+1, high)
			high = pivot - 1
		}
	}
}

// order swaps two items if they are out of order, and says whether it did.
func (s *sorter) order(i, j int) bool {
	wrong := s.less(s.items[j], s.items[i])
	if wrong {
		s.swap(i, j)
	}
	return wrong
}

func (s *sorter) swap(i, j int) { s.items[i], s.items[j] = s.items[j], s.items[i] }

func (s *sorter) partition(low, middle, high int) int {
	pivot := s.items[middle]
	s.swap(middle, high-1)
	for i, j := low, high-1; ; s.swap(i, j) {
		for i++; s.less(s.item(i), pivot); {
			i++
		}
		for j--; s.less(pivot, s.item(j)); {
			j--
		}
		if j < i {
			s.swap(high-1, i)
			return i
		}
	}
}

func (s *sorter) item(i int) lua.LValue {
	if i < 0 || i >= len(s.items) {
		s.ls.RaiseError("invalid order function for sorting")
	}
	return s.items[i]
}
