/* Usage: get HOST PATH. Prints the whole answer to a plain HTTP request. */

#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "usage: get HOST PATH");
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(argv[1], "80", &hints, &found);
    if (error)
        errx(1, "look up %s: %s", argv[1], gai_strerror(error));
    int stream = socket(found->ai_family, found->ai_socktype, 0);
    if (stream < 0 || connect(stream, found->ai_addr, found->ai_addrlen))
        err(1, "connect to %s", argv[1]);
    dprintf(stream, "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", argv[2], argv[1]);

    char buffer[4096];
    ssize_t length;
    while ((length = read(stream, buffer, sizeof buffer)) > 0)
        fwrite(buffer, 1, length, stdout);
    if (length < 0)
        err(1, "read the answer");
}
