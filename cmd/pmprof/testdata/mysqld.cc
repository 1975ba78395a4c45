// Keeps a statement where MariaDB does, or with -DMYSQL where MySQL does, and waits within dispatch_command.
#include <stdio.h>
#include <unistd.h>

struct LEX_STRING {
	const char *str;
	size_t length;
};

class CSET_STRING {
	LEX_STRING string;
	void *cs = nullptr;

public:
	CSET_STRING(LEX_STRING text) : string(text) {}
};

static const LEX_STRING statement = {"SELECT c FROM t WHERE id = 17 AND name = 'x'garbage", 44};

struct Statement {
	virtual ~Statement() {}
#ifndef MYSQL
	CSET_STRING query_string{statement};
#endif
};

class THD : public Statement {
#ifdef MYSQL
	LEX_STRING m_query_string = statement;
#endif
};

__attribute__((noipa)) void mysql_parse(THD *) { pause(); }

__attribute__((noipa)) void dispatch_command(int, THD *thd) {
	for (;;) mysql_parse(thd);
}

int main() {
	puts("ready");
	fflush(stdout);
	dispatch_command(3, new THD);
}
