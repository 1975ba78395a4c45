// A web server with one thread, which takes the argument's milliseconds for each request. It prints its port.
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) static void query_inventory(int milliseconds) {
	usleep(1000 * milliseconds);
	__asm__ volatile("");
}

int main(int count, char **arguments) {
	struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(listener, (void *)&address, size) || listen(listener, 64) || getsockname(listener, (void *)&address, &size)) return 1;
	printf("%d\n", ntohs(address.sin_port));
	fflush(stdout);
	for (;;) {
		char request[4096];
		int client = accept(listener, NULL, NULL);
		if (read(client, request, sizeof request) > 0) {
			query_inventory(atoi(arguments[1]));
			dprintf(client, "HTTP/1.0 200 OK\r\n\r\nok\n");
		}
		close(client);
	}
}
