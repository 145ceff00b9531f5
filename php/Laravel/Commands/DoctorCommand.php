<?php

declare(strict_types=1);

namespace Baton\Laravel\Commands;

final class DoctorCommand extends Command
{
    /** @var string */
    protected $signature = 'baton:doctor';

    /** @var string */
    protected $description = 'Check that the application can lock';

    public function handle(): int
    {
        return $this->console()->doctor();
    }
}
