<?php

declare(strict_types=1);

namespace Baton\ThinkPHP\Commands;

use think\console\Input;
use think\console\Output;

final class DoctorCommand extends Command
{
    protected function configure(): void
    {
        $this->setName('baton:doctor')->setDescription('Check that the application can lock');
    }

    protected function execute(Input $input, Output $output): int
    {
        return $this->console()->doctor();
    }
}
