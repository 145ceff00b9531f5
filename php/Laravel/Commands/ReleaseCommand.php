<?php

declare(strict_types=1);

namespace Baton\Laravel\Commands;

final class ReleaseCommand extends Command
{
    /** @var string */
    protected $signature = 'baton:release {name}';

    /** @var string */
    protected $description = 'Free a stuck lock on Redis';

    public function handle(): int
    {
        return $this->console()->release((string) $this->input->getArgument('name'));
    }
}
