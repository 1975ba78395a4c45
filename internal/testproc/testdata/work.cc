// Works through templates, virtual calls and exceptions.
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>

namespace shop {

struct Task {
	virtual void run(int turns, const std::string &name) = 0;
};

template <typename Key> struct Index : Task {
	std::map<Key, std::string> entries;

	__attribute__((noinline)) void run(int turns, const std::string &name) override {
		for (int i = 0; i < turns; i++) entries[i * 7919 % 1000] = name + std::to_string(i);
		entries.clear();
		throw std::runtime_error(name);
	}
};

} // namespace shop

int main() {
	shop::Task *volatile task = new shop::Index<long>;
	std::puts("ready");
	std::fflush(stdout);
	for (;;) try {
		task->run(200, "a name that is too long to be stored in place");
	} catch (const std::exception &) {
	}
}
