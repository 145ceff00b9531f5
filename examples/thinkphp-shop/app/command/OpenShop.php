<?php

namespace app\command;

use think\console\Command;
use think\facade\Db;

final class OpenShop extends Command
{
    protected function configure(): void
    {
        $this->setName('shop:open')->setDescription('Start afresh, with 10 items of goods 1');
    }

    public function handle(): void
    {
        file_put_contents(root_path() . 'shop.sqlite', '');
        Db::execute('CREATE TABLE goods (id INTEGER PRIMARY KEY, stock INTEGER)');
        Db::execute('CREATE TABLE orders (id INTEGER PRIMARY KEY, goods INT, user INT, payments INT DEFAULT 0)');
        Db::execute('INSERT INTO goods VALUES (1, 10)');
    }
}
