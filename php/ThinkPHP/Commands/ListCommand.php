<?php

declare(strict_types=1);

namespace Baton\ThinkPHP\Commands;

use think\console\Input;
use think\console\Output;

final class ListCommand extends Command
{
    protected function configure(): void
    {
        $this->setName('baton:locks')->setDescription('List the locks that are held, and who waits for them');
    }

    protected function execute(Input $input, Output $output): int
    {
        return $this->console()->list();
    }
}
