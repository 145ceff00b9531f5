<?php

namespace BatonTests\Bridges\Support;

/** A session handler that locks nothing, and writes as late as it can. */
class SessionFiles implements \SessionHandlerInterface
{
    private $unwritten = [];

    public function __construct(protected $directory)
    {
    }

    public function open($path, $name): bool
    {
        return true;
    }

    public function close(): bool
    {
        foreach ($this->unwritten as $id => $data) {
            usleep(1000);
            file_put_contents("$this->directory/$id", $data);
        }
        $this->unwritten = [];
        return true;
    }

    public function read($id): string
    {
        return (string) @file_get_contents("$this->directory/$id");
    }

    public function write($id, $data): bool
    {
        $this->unwritten[$id] = $data;
        return true;
    }

    public function destroy($id): bool
    {
        return @unlink("$this->directory/$id") || true;
    }

    public function gc($age): int
    {
        return 0;
    }
}
