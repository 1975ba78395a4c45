-- Profile CPython 3.11 by Python function. The text of an ASCII name follows its header.
capture("function", "_PyEval_EvalFrameDefault",
  "(char *) ((PyASCIIObject *) tstate->cframe->current_frame->f_code->co_name + 1)")

function stack(s)
  return s.vars["function"]
end
